package llamacpp

import (
	"sync/atomic"
	"time"
)

const (
	// groupTime is the target time for one group of inputs. It bounds the wait of a request that needs the slot,
	// unless a single input takes longer. The overhead of a call, about a millisecond, is small in comparison.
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

// next returns how many of the inputs form the next group, and their size in bytes. each is added to every input's
// size, for the query that a reranker reads with each document.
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

// learn adjusts the size from how long a group took. A quick group never lowers it, since that group may just have
// been small, like the last of a request.
func (g *groupSize) learn(size int64, took time.Duration) {
	fits := size * int64(groupTime) / int64(max(took, groupTime/groupGrowth))
	if took < groupTime {
		fits = max(fits, g.bytes.Load())
	}
	g.bytes.Store(fits)
}
