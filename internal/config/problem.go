package config

// ProblemAt places what another package found wrong at the entry that keys lead to.
func (c *Config) ProblemAt(message string, keys ...string) Problem {
	p := Problem{File: c.file, Message: message}
	if c.root != nil {
		at := c.root.place(keys...)
		p.Line, p.Column = at.line, at.column
	}
	return p
}
