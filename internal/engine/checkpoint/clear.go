package checkpoint

import (
	"context"
	"fmt"
)

// Clear empties an idle slot to free its room in a shared KV cache. It first saves the slot's conversation, if that is
// worthwhile.
func (s *Slots) Clear(ctx context.Context, id int) {
	if held := s.vacate(id); held.needsSave() {
		s.keep(ctx, id, held)
	}
	// If this fails, llama-server empties the slot by itself once it runs out of room.
	_ = Exchange(ctx, s.endpoint, fmt.Sprintf("/slots/%d?action=erase", id), struct{}{}, &struct{}{})
}
