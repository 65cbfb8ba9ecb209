package host

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"drayman/internal/text/size"
)

// carveOut is the most video memory that is taken, without another sign, for an integrated GPU's share of RAM.
const carveOut = size.GiB

// amdCards reads the files that only the amdgpu driver has.
func amdCards(drm string) []GPU {
	files, _ := filepath.Glob(filepath.Join(drm, "renderD*", "device", "mem_info_vram_total"))
	var devices []string
	for _, file := range files {
		if dir, err := filepath.EvalSymlinks(filepath.Dir(file)); err == nil {
			devices = append(devices, dir)
		}
	}
	// A device's folder is named after its bus address.
	slices.SortFunc(devices, func(a, b string) int { return cmp.Compare(filepath.Base(a), filepath.Base(b)) })
	var cards []GPU
	for i, dir := range devices {
		card := GPU{Index: i, Vendor: AMD, Name: cmp.Or(readText(dir, "product_name"), "AMD GPU")}
		total, _ := readNumber(dir, "mem_info_vram_total")
		used, _ := readNumber(dir, "mem_info_vram_used")
		if id := readText(dir, "unique_id"); id != "" {
			card.UUID = "GPU-" + id // as ROCm writes it
		}
		card.Unified = worksInRAM(dir, total)
		if !card.Unified {
			card.Total, card.Free = total, max(total-used, 0)
		}
		cards = append(cards, card)
	}
	return cards
}

// worksInRAM reports whether a GPU is integrated, and may borrow more RAM (GTT) than the firmware set aside for it.
func worksInRAM(dir string, vram int64) bool {
	northbridge, _ := filepath.Glob(filepath.Join(dir, "hwmon", "*", "in1_input")) // only an APU has this voltage
	borrowed, _ := readNumber(dir, "mem_info_gtt_total")
	return vram <= carveOut || len(northbridge) > 0 && borrowed > vram
}

// usableAMD returns the cards that ROCm shows a worker, under the numbers that it gives them. An integrated GPU
// counts only where it is alone: it has no pool, so nothing would bound its share of a model.
func usableAMD(cards []GPU) []GPU {
	cards = visible(cards, "ROCR_VISIBLE_DEVICES")
	for i := range cards {
		cards[i].Index = i
	}
	if os.Getenv("HIP_VISIBLE_DEVICES") != "" {
		cards = visible(cards, "HIP_VISIBLE_DEVICES")
	} else if os.Getenv(cudaDevices) != "" {
		cards = visible(cards, cudaDevices)
	}
	if slices.ContainsFunc(cards, func(g GPU) bool { return !g.Unified }) {
		return slices.DeleteFunc(cards, func(g GPU) bool { return g.Unified })
	}
	return cards
}

func readNumber(dir, name string) (int64, bool) {
	n, err := strconv.ParseInt(readText(dir, name), 10, 64)
	return n, err == nil
}
