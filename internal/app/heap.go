package app

import (
	"drayman/internal/activity"
	"drayman/internal/heap"
)

// heapKeeper wakes the keeper whenever the node does anything.
type heapKeeper struct{ *heap.Keeper }

func (k heapKeeper) Worker(activity.Worker)   { k.Stir() }
func (k heapKeeper) Request(activity.Request) { k.Stir() }
