package install

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"drayman/internal/text/size"
)

// Device is a GPU as a build sees it.
type Device struct {
	ID      string `json:"id"`      // for --device, such as CUDA0
	Backend string `json:"backend"` // the ID without its number: CUDA, ROCm, Vulkan, SYCL, Metal or RPC
	Name    string `json:"name"`
	Memory  int64  `json:"memory_bytes"` // for Metal, the part of RAM that the GPU may use
	// Free is set only by ListDevices, since Probe keeps its answers.
	Free int64 `json:"-"`
	// Integrated says that the device's memory is the machine's RAM. Only Metal and Vulkan tell.
	Integrated bool `json:"integrated,omitempty"`
}

// ListDevices runs the build, and returns its GPUs with the memory that is free now.
func ListDevices(ctx context.Context, b Build) ([]Device, error) {
	// Vulkan's back end says only in its verbose log which devices are integrated.
	text, err := run(ctx, b.Path, "--verbose", "--list-devices")
	if err != nil {
		return nil, fmt.Errorf("listing the devices of %s: %w", b.Path, err)
	}
	return ParseDevices(text), nil
}

var (
	// "  CUDA0: NVIDIA L4 (22563 MiB, 22373 MiB free)"
	deviceLine = regexp.MustCompile(`(?m)^\s+(\S+): (.+) \((\d{1,9}) MiB, (\d{1,20}) MiB free\)`)
	// "ggml_vulkan: 0 = Intel(R) Iris(R) Xe Graphics (Intel open-source Mesa driver) | uma: 1 | fp16: 1"
	integratedLine = regexp.MustCompile(`ggml_vulkan: (\d+) = .* \| uma: 1`)
)

// ParseDevices reads the output of --list-devices. It leaves out BLAS, which is listed with no memory.
func ParseDevices(text string) []Device {
	integrated := map[string]bool{}
	for _, match := range integratedLine.FindAllStringSubmatch(text, -1) {
		integrated["Vulkan"+match[1]] = true
	}
	var devices []Device
	for _, match := range deviceLine.FindAllStringSubmatch(text, -1) {
		id := match[1]
		total, _ := strconv.ParseInt(match[3], 10, 64)
		free, _ := strconv.ParseInt(match[4], 10, 64)
		if free > total {
			free = 0 // on a device that is over its budget, the unsigned figure wraps around
		}
		backend := strings.TrimRight(id, "0123456789")
		if backend == "MTL" {
			backend = "Metal"
		}
		if total == 0 || backend == "CPU" {
			continue
		}
		devices = append(devices, Device{
			ID: id, Backend: backend, Name: match[2], Memory: total * size.MiB, Free: free * size.MiB,
			Integrated: integrated[id] || backend == "Metal",
		})
	}
	return devices
}
