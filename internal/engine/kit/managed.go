package kit

import "context"

// Managed is the Runtime of a native program whose builds another package chooses and installs.
type Managed struct {
	Program
	List    func(Home) []Build // the one in use first
	Install func(context.Context, Options) (Build, error)
}

func (m Managed) builds(h Home) []Build { return m.List(h) }
