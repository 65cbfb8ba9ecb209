package config

import (
	"crypto/sha256"
	"encoding/hex"
)

// CacheOwner stands for the holder of a key in prompt caches. It changes with the key's name and its secret.
// That of callers without a key, whose name is empty, changes when keys are switched on or off, and is empty while they are off.
func (c *Config) CacheOwner(key string) string {
	if key == "" && len(c.Keys) == 0 {
		return ""
	}
	sum := sha256.Sum256([]byte("drayman prompt cache\x00" + key + "\x00" + c.Keys[key].Secret))
	return hex.EncodeToString(sum[:16])
}
