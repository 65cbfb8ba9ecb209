package config

// Jobs is the `jobs` section.
type Jobs struct{}

func defaultJobs() Jobs { return Jobs{} }

func (d *decoder) jobs(*Config, field) {}
