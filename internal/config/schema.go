package config

import _ "embed" // for Schema

// Schema is a JSON Schema of the file, for editors. It uses draft 7, which they support best. Load does not use it, and
// checks more than a schema can.
//
//go:embed drayman.schema.json
var Schema string
