package config

// Store is where durable work is kept.
type Store struct {
	URL string // of PostgreSQL; empty is the state folder's SQLite file
}

func (d *decoder) store(*Config) fields { return fields{} }
