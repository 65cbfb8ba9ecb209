package config

import "time"

// Sets reports whether the file has the entry that keys lead to.
func (c *Config) Sets(keys ...string) bool {
	at := c.root
	for _, key := range keys {
		at = at.find(key).value
	}
	return at != nil
}

// WithIdleLimit returns a copy of c in which models are unloaded when they have been idle for the limit. It leaves
// alone those that have an `unload_after`, are hot or pinned, or run elsewhere.
func (c *Config) WithIdleLimit(limit time.Duration) *Config {
	out, _ := c.extensible()
	for name, m := range out.Models {
		if m.UnloadAfter == 0 && !m.Hot && !m.Pinned && m.URL == "" && !c.Sets("models", name, "unload_after") {
			m.UnloadAfter = limit
			out.Models[name] = m
		}
	}
	return out
}
