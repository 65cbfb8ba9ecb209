package llamacpp

import (
	"sync/atomic"
	"time"
)

const (
	// groupTime is how long the worker should take over one group of inputs. Whoever wants the slot waits that long
	// at most, unless a single input takes longer. A call costs about a millisecond besides, which is little beside it.
	groupTime = 50 * time.Millisecond
	// maxGroup bounds the inputs of a group, since its reply has to be held whole.
	maxGroup = 128
	// groupGrowth is how many times larger than the last group the next may be.
	groupGrowth = 4
	// inputOverhead is what each input costs besides its text, in bytes of text.
	inputOverhead = 16
)

// groupSize learns how many bytes of input one worker gets through in groupTime. It starts with one input.
type groupSize struct{ bytes atomic.Int64 }

// next returns how many of the inputs make the next group, and their size. Each is read with so many more
// bytes, as a document is with its query.
func (g *groupSize) next(inputs [][]byte, each int) (count int, size int64) {
	room := g.bytes.Load()
	for _, input := range inputs[:min(len(inputs), maxGroup)] {
		more := int64(len(input) + each + inputOverhead)
		if count > 0 && size+more > room {
			break
		}
		count, size = count+1, size+more
	}
	return count, size
}

// learn takes in how long a group took. A small one that was quick, such as the last of a request, is no reason
// to make the next ones smaller.
func (g *groupSize) learn(size int64, took time.Duration) {
	fits := size * int64(groupTime) / int64(max(took, groupTime/groupGrowth))
	if took < groupTime {
		fits = max(fits, g.bytes.Load())
	}
	g.bytes.Store(fits)
}
