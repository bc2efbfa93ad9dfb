"""GeoZe: geometry-driven aggregation of vision-language features."""
