// Package progress shows how far long work has come.
package progress

// Reporter opens one Task for each piece of long work. It may be used from several goroutines.
type Reporter interface {
	// Start begins a task of total bytes, of which done are already there. A total of zero is unknown.
	Start(name string, done, total int64) Task
}

// Task is one piece of work.
type Task interface {
	Add(bytes int64)
	// End is called once, with nil on success.
	End(err error)
}

// Discard shows nothing.
var Discard Reporter = discard{}

type discard struct{}

func (discard) Start(string, int64, int64) Task { return discard{} }
func (discard) Add(int64)                       {}
func (discard) End(error)                       {}

// Note tells the user something that is not a task. A Reporter with no Note method of its own
// sees it as a task that ends at once.
func Note(r Reporter, text string) {
	if n, ok := r.(interface{ Note(string) }); ok {
		n.Note(text)
		return
	}
	r.Start(text, 0, 0).End(nil)
}
