package config

import (
	"crypto/sha256"
	"encoding/hex"
)

// CacheOwner returns the identifier under which a key's prompt caches are kept. It changes with the key's name and
// secret. Callers without a key have the empty name. Their identifier is empty if no keys are configured, and changes
// once some are.
func (c *Config) CacheOwner(key string) string {
	if key == "" && len(c.Keys) == 0 {
		return ""
	}
	sum := sha256.Sum256([]byte("drayman prompt cache\x00" + key + "\x00" + c.Keys[key].Secret))
	return hex.EncodeToString(sum[:16])
}
