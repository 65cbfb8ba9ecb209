-- Recipes that were imported or measured here. The body is a recipe.Recipe in JSON, with its own version.
CREATE TABLE recipes (
    id       TEXT PRIMARY KEY,
    body     TEXT NOT NULL,
    saved_ms INTEGER NOT NULL
) STRICT;
