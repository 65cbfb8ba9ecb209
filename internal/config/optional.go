package config

// LoadOptionalSecrets is Load for tools. It does without the secrets if they cannot be read, since a tool needs them
// only for the tokens of `url` models.
func LoadOptionalSecrets(path string) (*Config, error) {
	if cfg, err := Load(path); err == nil {
		return cfg, nil
	}
	return LoadWithoutSecrets(path)
}
