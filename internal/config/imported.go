package config

// ParseWithoutSecrets is Parse for a file that is only being judged. Every secret is empty.
func ParseWithoutSecrets(path string, data []byte) (*Config, error) { return decode(path, data, true) }

// KeyLine is the line of one of a mapping's keys.
func (v Value) KeyLine(key string) int { return v.f.place(key).line }

// IsEmpty reports whether the value is null, or left empty.
func (v Value) IsEmpty() bool { return v.f.shape == null }

// IsQuoted reports whether the value is written so that it is text, whatever it looks like.
func (v Value) IsQuoted() bool { return v.f.quoted }

// ReadDocument is ParseDocument for a file on disk.
func ReadDocument(path string) (Value, error) {
	data, err := readFile(path)
	if err != nil {
		return Value{}, err
	}
	return ParseDocument(path, data)
}
