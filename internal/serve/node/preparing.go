package node

import "drayman/internal/core/reason"

// withPreparation replaces the scheduler's words for a wait on Source.Prepare, if the source knows better ones.
func (n *Node) withPreparation(model string, why *reason.Error) *reason.Error {
	m := n.models[model]
	if why == nil || why.Code != reason.Preparing || m == nil || m.source.Preparing == nil {
		return why
	}
	if text := m.source.Preparing(); text != "" {
		return reason.New(reason.Preparing, "%s", text)
	}
	return why
}
