package fleet

// Named reports whether the node's name was its own when it last reached the database.
func (m *Member) Named() bool { return m.member.Load() }
