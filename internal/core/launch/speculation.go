package launch

// Speculation says whether a llama-server drafts tokens. One that does has gaps in its logprobs.
type Speculation int

// The kinds of speculation.
const (
	NoDrafts Speculation = iota
	// OptionalDrafts are drayman's choice, and a reload can turn them off.
	OptionalDrafts
	// FixedDrafts are held by the model's arguments, or by the receipt that it expects.
	FixedDrafts
)

// Need is what a request lacks in a worker's launch, and would have after a reload.
type Need struct {
	Context  int  // tokens; zero if the context is large enough
	Logprobs bool // which a launch that speculates cannot give
	// QuickSteps asks for a launch without speculation, whose requests give way sooner.
	QuickSteps bool
}

func (n Need) String() string {
	switch {
	case n.Logprobs:
		return "a launch without speculation, for its logprobs"
	case n.QuickSteps:
		return "a launch without speculation, to give way sooner"
	}
	return "a larger context"
}
