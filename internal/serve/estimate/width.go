package estimate

import (
	"math"
	"slices"
	"time"
)

// The width of a worker is how many requests it runs at once. The best one depends on the hardware and on the size
// of the prompts: on a CPU, sixteen short ones may be twice as fast together, and two long ones slower than in turn.
// So the cost of a token is measured for each band of prompt sizes, at widths of 1, 2, 4 and so on.

const (
	bands = 5 // prompts of under 128, 512, 2,048 and 8,192 tokens, and the rest
	steps = 7 // widths from 1 to 64

	// leastGain is how much cheaper a token has to be for a greater width to be chosen.
	leastGain = 1.05
	// leastWork is the smallest Device.work that is measured. The time of a smaller request is mostly overhead.
	leastWork = 16
	// A neighbouring width is tried once the best one has answered settledRounds times its width in requests, and at
	// least settledAnswers.
	settledRounds, settledAnswers = 4, 8
	// fading multiplies a band's answer counts after each answer, so that unused widths are measured again after about
	// a thousand answers.
	fading = 0.998
)

// Device is the kind of hardware that a launch computes on. It determines the guesses used before any measurement.
type Device int

// The kinds of device.
const (
	GPU Device = iota
	CPU
)

// crowding guesses Width.Crowding for a band.
func (d Device) crowding(band int) float64 {
	switch {
	case d == GPU:
		return 0.1 * float64(1+band)
	case band == 0:
		return 0.47
	}
	return 1.3
}

// work expresses a request's cost as a number of generated tokens. A prompt token counts as a fraction of one.
func (d Device) work(s Sample) float64 {
	read := float64(s.Prompt) * (1 - s.Cached)
	if d == GPU {
		return float64(s.Output) + read/30
	}
	return float64(s.Output) + read/4
}

// Width is how requests with prompts of some size are best run together.
type Width struct {
	Best int // how many at once
	// Crowding is the share of its own time that such a request adds to each one beside it, from 0 to 1.
	Crowding float64
}

// Slowdown is how many times longer a request takes than it would alone, when together requests run at once.
func (w Width) Slowdown(together float64) float64 { return 1 + w.Crowding*max(together-1, 0) }

// Widths has a Width for each size of prompt.
type Widths [bands]Width

// For returns the Width for a prompt of this rough size.
func (w *Widths) For(prompt int) Width { return w[bandOf(prompt)] }

func bandOf(prompt int) int {
	band := 0
	for limit := 128; prompt >= limit && band < bands-1; limit *= 4 {
		band++
	}
	return band
}

// Sharing is how a request shared a worker whose width drayman chooses. It is zero on any other.
type Sharing struct {
	Device Device
	Slots  int
	// Held is the request's time in a slot, including saving, restoring and failed attempts. Share is the part of that
	// time which is charged to it, when each moment is divided equally among the running requests.
	Held, Share time.Duration
}

// Costs holds the measured cost of a token, by band of prompt size and by step. Step n is a width of 2^n.
type Costs [bands][steps]cost

type cost struct {
	PerToken Mean    `json:"per_token,omitzero"` // seconds of the worker's time
	Answers  float64 `json:"answers,omitempty"`
}

func widthAt(step int) float64 { return float64(int(1) << step) }

// Widths returns the width to use for each size of prompt, on a launch with the given number of slots.
func (r *Record) Widths(d Device, slots int) (all Widths) {
	for band := range all {
		all[band] = r.Costs.width(band, d, slots)
	}
	return all
}

// WidthsAfter is Widths for the worker that a request has shared. It is nil if drayman does not choose that one's width.
func (r *Record) WidthsAfter(s Sharing) *Widths {
	if s.Slots == 0 {
		return nil
	}
	return new(r.Widths(s.Device, s.Slots))
}

func (c *Costs) width(band int, d Device, slots int) Width {
	var perToken []float64
	for step := 0; step < steps && (step < 2 || 1<<(step-1) < slots); step++ {
		perToken = append(perToken, c.perToken(band, step, d))
	}
	least := slices.Min(perToken)
	step := slices.IndexFunc(perToken, func(cost float64) bool { return cost <= least*leastGain })
	step = c.toTry(band, step, len(perToken))

	wide := max(step, 1)
	crowding := (widthAt(wide)*perToken[wide]/perToken[0] - 1) / (widthAt(wide) - 1)
	return Width{Best: min(1<<step, slots), Crowding: min(max(crowding, 0), 1)}
}

// perToken is the cost at a step. One that has not been measured is guessed from the nearest that has.
func (c *Costs) perToken(band, step int, d Device) float64 {
	guess := func(step int) float64 {
		return Width{Crowding: d.crowding(band)}.Slowdown(widthAt(step)) / widthAt(step)
	}
	for distance := range steps {
		for _, near := range []int{step - distance, step + distance} {
			if near >= 0 && near < steps && c[band][near].PerToken.Weight > 0 {
				return c[band][near].PerToken.Value() * guess(step) / guess(near)
			}
		}
	}
	return guess(step)
}

// toTry returns the best step, or a neighbour of it that is due to be measured. The narrower one comes first, since
// there may never be enough work for the wider.
func (c *Costs) toTry(band, best, count int) int {
	if c[band][best].Answers < settled(best) {
		return best
	}
	for _, near := range []int{best - 1, best + 1} {
		if near >= 0 && near < count && c[band][near].Answers < widthAt(near)/2 {
			return near
		}
	}
	return best
}

func settled(step int) float64 { return max(settledRounds*widthAt(step), settledAnswers) }

// learnWidth records what the request cost, and returns the sample with the times that it would have had alone.
func (r *Record) learnWidth(s Sample) Sample {
	if s.Share <= 0 {
		return s
	}
	band, together := bandOf(s.Prompt), float64(s.Held)/float64(s.Share)
	if work := s.Device.work(s); work >= leastWork {
		r.Costs.add(band, together, s.Share.Seconds(), work)
	}
	slowdown := r.Costs.width(band, s.Device, s.Slots).Slowdown(together)
	s.Took, s.Decode = time.Duration(float64(s.Took)/slowdown), time.Duration(float64(s.Decode)/slowdown)
	return s
}

func (c *Costs) add(band int, together, seconds, work float64) {
	for step := range c[band] {
		c[band][step].Answers *= fading
	}
	step := min(max(int(math.Round(math.Log2(together))), 0), steps-1)
	own := &c[band][step]
	own.PerToken.Add(seconds, work)
	own.Answers = min(own.Answers+1, 2*settled(step))
}
