package config

// ParseWithoutSecrets is Parse for a file that is only being judged. Every secret is empty.
func ParseWithoutSecrets(path string, data []byte) (*Config, error) { return decode(path, data, true) }
