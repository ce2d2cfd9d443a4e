"""Labels on the canonical clock: how they are kept, merged, withheld and scored."""
