package config

// Edge is the `edge` and `tasks` sections.
type Edge struct{}

func (d *decoder) edge(*Config, field) {}

func (d *decoder) tasks(*Config, []entry) {}
