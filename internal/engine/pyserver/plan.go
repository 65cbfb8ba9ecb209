package pyserver

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"drayman/internal/core/launch"
	"drayman/internal/text/size"
)

const (
	defaultContext = 32768
	leastContext   = 4096
	// fullContexts is how many requests of the whole context the cache is made for, unless the user sets `slots`.
	// Requests share it, and most are far shorter.
	fullContexts = 4
	// spareTokens allows for whole blocks of the cache, of which vLLM also keeps one for itself.
	spareTokens = 1024
	// StatesPerSlot is how many recurrent states a server keeps for each request: its own, and those of its prompt cache.
	StatesPerSlot = 5

	// processRAM is what the server's Python processes hold, for each card or on the CPU.
	processRAM = 3 * size.GiB
	// workspace is for activations and captured graphs on each card.
	workspace = 2 * size.GiB
	// driver is what stays on each card outside the server's own share, even while it sleeps.
	driver = 1152 * size.MiB
)

// NoTimeout is a number of seconds that in effect disables a server's own watchdog. drayman detects stalls itself, and
// the server would mistake a long freeze for one.
const NoTimeout = "1000000"

// Card is a GPU.
type Card struct {
	Index int
	Pool  string // RAM if it has no memory of its own
	Total int64
}

// Input is what a launch is planned from.
type Input struct {
	Build Build
	Model Model
	Name  string
	Kind  launch.Kind // Unknown leaves it to the model
	Args  Args

	Context  int // zero leaves it to the plan
	Slots    int
	SlotsSet bool // by the user

	NeverSleeps bool

	Cards  []Card     // to choose from
	UseAll bool       // the user has named the cards
	Budget size.Pools // the most that the worker may take
	Fill   size.Pools // what the user has declared: the cache gets all that is left of it
}

// Plan is an Input with its sizes settled. Cards are those that it uses, and Context is not zero.
type Plan struct {
	Input
	Cache  int64 // bytes of keys, values and states, on all cards together
	Tokens int   // that the cache holds
	Memory size.Pools
}

// Plan returns the launch of a worker, for an input that has passed Check. It runs nothing.
// A model that is too large for the budget gets its smallest launch.
func (s *Server) Plan(in Input) (launch.Launch, error) {
	if heads := in.Model.outline.Heads; in.UseAll && len(in.Cards) > 1 && heads%int64(len(in.Cards)) != 0 {
		return launch.Launch{}, fmt.Errorf("the model's %d attention heads cannot be shared among %d cards: name another number of `gpus`", heads, len(in.Cards))
	}
	in.Kind = cmp.Or(in.Kind, in.Model.Kind)
	if in.Build.CPU {
		in.Cards = nil
	}
	p := s.settle(in)
	if in.Context == 0 {
		// The cache is shared, so a longer context costs nothing as long as one request fits, with room for error.
		p.Context = max(p.Context, min(int(in.Model.outline.Context), p.Tokens*3/4/1024*1024))
	}
	l := s.Launch(p)
	l.Command = append(l.Command, in.Args...)
	l.Engine, l.Kind, l.Weights = s.Name, p.Kind, p.Model.Weights
	l.Slots, l.Context, l.Memory = p.Slots, p.Context, p.Memory
	if p.Kind.Serves(launch.Chat) {
		l.Placement = fmt.Sprintf("%s of cache for about %d tokens, which its requests share", size.Format(p.Cache), p.Tokens)
	}
	l.About = launch.About{Program: in.Build.Program, Family: in.Model.Type, TokenBytes: in.Model.cache(1, false)}

	env := ToolsOf(in.Build.Program)
	if len(p.Cards) > 0 {
		var indexes []string
		for _, card := range p.Cards {
			indexes = append(indexes, strconv.Itoa(card.Index))
		}
		env["CUDA_DEVICE_ORDER"], env["CUDA_VISIBLE_DEVICES"] = "PCI_BUS_ID", strings.Join(indexes, ",")
	}
	maps.Copy(env, l.Env)
	l.Env = env
	return l, nil
}

// Check refuses an input that no model could be planned from.
func (s *Server) Check(in Input) error {
	for _, own := range []struct {
		names   []string
		instead string
	}{
		{s.Flags.Context, "set `context`"},
		{s.Flags.Slots, "set `slots`"},
		{s.Flags.Parallel, "name the cards in `gpus`"},
		{s.Flags.Own, "drayman sets it; for a command of your own, use `cmd`"},
	} {
		for _, name := range own.names {
			if in.Args.Has(name) {
				return fmt.Errorf("`args` cannot have %s: %s", name, own.instead)
			}
		}
	}
	switch {
	case in.Build.CPU && in.UseAll && len(in.Cards) > 0:
		return fmt.Errorf("%s was built for the CPU: remove `gpus`, or name a build for GPUs in `engine_path`", in.Build.Program)
	case !in.Build.CPU && len(in.Cards) == 0:
		return fmt.Errorf("%s needs a GPU, and the model has none: remove `engine` to run it on llama.cpp, or name a build for the CPU in `engine_path`", s.Name)
	}
	return nil
}

// settle picks the fewest cards that hold one request of the whole context. If none do and the user has not set the
// context, it tries again with half the context, down to leastContext.
func (s *Server) settle(in Input) Plan {
	contexts := []int{in.Context}
	if in.Context == 0 {
		contexts[0] = in.Model.defaultContext()
		for n := contexts[0] / 2; n >= leastContext; n /= 2 {
			contexts = append(contexts, n)
		}
	}
	var p Plan
	for _, context := range contexts {
		for _, cards := range in.choicesOfCards() {
			try := in
			try.Context, try.Cards = context, cards
			var fits bool
			p, fits = s.size(try)
			if fits {
				return p
			}
		}
	}
	return p
}

// choicesOfCards returns one card, two, four and so on, the roomiest first. Each card gets an equal part of the heads.
func (in Input) choicesOfCards() (choices [][]Card) {
	if in.UseAll || len(in.Cards) == 0 {
		return [][]Card{in.Cards}
	}
	cards := slices.SortedStableFunc(slices.Values(in.Cards), func(a, b Card) int { return cmp.Compare(in.room(b.Pool), in.room(a.Pool)) })
	for n := 1; n <= len(cards) && in.Model.outline.Heads%int64(n) == 0; n *= 2 {
		choices = append(choices, cards[:n])
	}
	return choices
}

func (in Input) room(pool string) int64 { return cmp.Or(in.Fill[pool], in.Budget[pool]) }

// size plans the cache within the memory that the weights leave, and reports whether one request fits.
func (s *Server) size(in Input) (p Plan, fits bool) {
	parts := int64(max(len(in.Cards), 1))
	fixed := size.Pools{size.RAM: parts * processRAM}
	pools := []string{size.RAM}
	if len(in.Cards) > 0 {
		pools = nil
		for _, card := range in.Cards {
			pools = append(pools, card.Pool)
			fixed[card.Pool] += workspace + driver
		}
	}
	var room []int64
	for _, pool := range pools {
		fixed[pool] += in.Model.Bytes / parts
		room = append(room, (in.room(pool)-fixed[pool])*parts)
	}

	// A tenth more, since the servers pad some layers to match others.
	one := max(in.Model.cache(in.Context+spareTokens, s.TrimsWindows)*11/10, size.MiB)
	states := in.Model.state() * StatesPerSlot * int64(in.Slots)
	want := one*int64(min(in.Slots, fullContexts)) + states
	if in.SlotsSet {
		want = one*int64(in.Slots) + states
	}
	if in.Fill[pools[0]] > 0 {
		want = slices.Min(room)
	}
	p = Plan{Input: in, Cache: max(min(want, slices.Min(room)), one+states), Memory: fixed}
	p.Tokens = int(float64(p.Cache-states) / float64(one) * 1.1 * float64(in.Context))
	for _, pool := range pools {
		p.Memory[pool] = (p.Memory[pool] + p.Cache/parts) / size.MiB * size.MiB
	}
	return p, p.Cache <= slices.Min(room)
}

// OnCard is what the server itself may take of each card: its part of the weights and the cache, and its workspace.
func (p Plan) OnCard() int64 { return p.Resident() + workspace }

// Resident is each card's part of the weights and the cache.
func (p Plan) Resident() int64 { return (p.Model.Bytes + p.Cache) / int64(max(len(p.Cards), 1)) }

// CanSleep reports whether the worker may move its weights to RAM, and would free anything by it.
func (p Plan) CanSleep() bool {
	return !p.NeverSleeps && len(p.Cards) > 0 && p.Cards[0].Pool != size.RAM
}

// Asleep is what the worker holds with its weights in RAM and no cache.
func (p Plan) Asleep() size.Pools {
	held := size.Pools{size.RAM: p.Memory[size.RAM] + p.Model.Bytes}
	for _, card := range p.Cards {
		held[card.Pool] = driver
	}
	return held
}

// Share writes a fraction as the servers' flags take it. It is rounded down, and stays below 1.
func Share(part, whole int64) string {
	return fmt.Sprintf("0.%03d", min(max(1000*part/max(whole, 1), 1), 999))
}
