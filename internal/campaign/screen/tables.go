package screen

// Tables says what cards and frameworks there are, and which formats they load. It does not change once loaded.
type Tables struct{}

// LoadTables returns the built-in tables, extended by each of the files in turn.
func LoadTables(...string) (*Tables, error) { return &Tables{}, nil }

// Check says what is wrong with a target, such as a card that the tables lack.
func (t *Tables) Check(Target) error { return nil }

// Judge gives the verdict on a model for a target. It is pure.
func (t *Tables) Judge(Facts, Target) Verdict { return Verdict{Answer: Unknown, Code: UnknownShape} }
