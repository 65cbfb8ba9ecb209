package ticket

// Follow wraps a ticket so that see is called with each granted Turn before the ticket's holder receives it.
func Follow(t Ticket, see func(Turn)) Ticket {
	f := &followed{Ticket: t, turns: make(chan Turn, 1), closed: make(chan struct{})}
	go func() {
		for {
			select {
			case turn := <-t.Turns():
				if turn.Err == nil {
					see(turn)
				}
				f.turns <- turn // it has room: each turn is taken before the next is due
			case <-f.closed:
				return
			}
		}
	}()
	return f
}

type followed struct {
	Ticket
	turns  chan Turn
	closed chan struct{}
}

func (f *followed) Turns() <-chan Turn { return f.turns }

func (f *followed) Close(r Result) {
	close(f.closed)
	f.Ticket.Close(r)
}
