package fleet

// Named reports whether the node's name is still its own.
func (m *Member) Named() bool { return !m.ousted.Load() }
