"""What every floor shares: schemas, layouts, types, argument checks and saved files."""
