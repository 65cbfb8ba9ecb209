package whisper

import (
	"slices"
	"strconv"

	"drayman/internal/core/launch"
	"drayman/internal/text/size"
)

// driverBytes is allowed on a card for the GPU's runtime.
const driverBytes = 512 * size.MiB

// Place puts the launch of a GPU build on a card, and adds its memory there. The card is the first in the budget, or
// the one that --device selects. If it is too small, the launch runs on the CPU. A GPU that shares RAM has no budget,
// and needs no change.
func Place(l *launch.Launch, args []string, budget size.Pools) {
	device := 0
	for i, arg := range args {
		switch {
		case arg == "--no-gpu" || arg == "-ng":
			return
		case (arg == "--device" || arg == "-dev") && i+1 < len(args):
			device, _ = strconv.Atoi(args[i+1]) // whisper-cli says what is wrong with it
		}
	}
	cards := slices.DeleteFunc(budget.Names(), func(pool string) bool { return pool == size.RAM })
	if device < 0 || device >= len(cards) {
		return
	}
	card, need := cards[device], l.Memory[size.RAM]+driverBytes
	if need > budget[card] {
		l.Command = append(l.Command, "--no-gpu")
		l.Placement = "all layers on the CPU: it needs " + size.Format(need) + " of " + card + ", and can have " + size.Format(budget[card])
		return
	}
	l.Memory[card], l.Placement = need, "all layers on "+card
	l.Env = map[string]string{"CUDA_DEVICE_ORDER": "PCI_BUS_ID"} // as the pools are numbered
}
