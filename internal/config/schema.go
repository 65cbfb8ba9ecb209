package config

import _ "embed" // for Schema

// Schema is a JSON Schema for the file, for editors. It is in draft 7, which they know best. Load does
// not use it, and judges more than it can.
//
//go:embed drayman.schema.json
var Schema string
