package install

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"drayman/internal/engine/audio"
	"drayman/internal/engine/kit"
)

const (
	// probeFormat changes whenever findings do, so that older answers are not used.
	probeFormat = 2
	// noGPULife is how long a probe stays cached if it found no GPU on a machine that has one. The card may have been
	// full at that moment, or its driver not loaded yet.
	noGPULife = time.Minute
)

// findings are the cached results of probing a build.
type findings struct {
	Format      int       `json:"format"`
	Identity    string    `json:"identity"`
	Version     string    `json:"version"`
	CPUFeatures []string  `json:"cpu_features"`
	Devices     []Device  `json:"devices"`
	At          time.Time `json:"at"`
}

// holdFor reports whether the findings can still be used for the program with this identity.
func (f findings) holdFor(identity string) bool {
	if f.Format != probeFormat || f.Identity != identity {
		return false
	}
	return len(f.Devices) > 0 || time.Since(f.At) < noGPULife || !thisMachine().any()
}

// Probe runs the build to fill in its version, CPU features and GPUs. For a Build that this package
// returned, the answer is kept until the program changes or the machine restarts.
func Probe(ctx context.Context, b Build) (Build, error) {
	p := cmp.Or(b.project, Llama)
	file, id, err := identify(b.Path)
	if err != nil {
		return b, fmt.Errorf("examining %s: %w", p.program, err)
	}
	cache := probeFile(b)
	var f findings
	if b.home == "" || !kit.ReadJSON(cache, &f) || !f.holdFor(id) {
		f, err = p.examine(ctx, b.Path)
		if err != nil {
			return b, fmt.Errorf("%s does not run: %w", b.Path, err)
		}
		packaged, _ := p.condaPackage(filepath.Dir(filepath.Dir(file)))
		f.Format, f.Identity, f.At, f.Version = probeFormat, id, time.Now(), cmp.Or(packaged, f.Version)
		if b.home != "" {
			_ = kit.WriteJSON(cache, f) // a read-only folder only costs another probe
		}
	}
	b.Version, b.CPUFeatures, b.Devices = cmp.Or(b.Version, f.Version), f.CPUFeatures, f.Devices
	return b, nil
}

func probeFile(b Build) string { return b.home.Join("probes", digest(b.Path)+".json") }

// identify returns the file behind path, and a hash of all that could change its answers.
func identify(path string) (file, id string, err error) {
	file, err = filepath.EvalSymlinks(path)
	if err != nil {
		return "", "", err
	}
	info, err := os.Stat(file)
	if err != nil {
		return "", "", err
	}
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // new cards and drivers come with a restart
	drivers, _ := filepath.Glob("/usr/share/vulkan/icd.d/*")  // but Vulkan's need none
	facts := fmt.Sprintln(drivers, file, info.Size(), info.ModTime().UnixNano(), string(boot))
	for _, name := range []string{
		"CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GGML_VK_VISIBLE_DEVICES", "ONEAPI_DEVICE_SELECTOR",
		"VK_DRIVER_FILES", "VK_ICD_FILENAMES", "LD_LIBRARY_PATH",
	} {
		facts += fmt.Sprintln(os.LookupEnv(name))
	}
	return file, digest(facts), nil
}

func digest(text string) string { return fmt.Sprintf("%.12x", sha256.Sum256([]byte(text))) }

func examineLlama(ctx context.Context, path string) (findings, error) {
	version, err := run(ctx, path, "--version")
	if err != nil {
		return findings{}, err
	}
	dir, err := os.MkdirTemp("", "drayman-probe")
	if err != nil {
		return findings{}, err
	}
	defer os.RemoveAll(dir)
	devices, _ := ListDevices(ctx, Build{Path: path}) // older builds lack the flag
	for i := range devices {
		devices[i].Free = 0
	}
	// No flag prints the CPU features. The server prints them at startup, before it fails on the missing model.
	start, _ := run(ctx, path, "--verbose", "--model", filepath.Join(dir, "none.gguf"), "--host", filepath.Join(dir, "p.sock"))
	return findings{Version: parseVersion(version), CPUFeatures: parseFeatures(start), Devices: devices}, ctx.Err()
}

// examineWhisper runs whisper-cli on silence, with a model that has no tensors, which it accepts for its own tests.
// Only during a transcription does it print which instructions and GPU it uses.
func examineWhisper(ctx context.Context, path string) (findings, error) {
	if _, err := run(ctx, path, "--help"); err != nil {
		return findings{}, err
	}
	dir, err := os.MkdirTemp("", "drayman-probe")
	if err != nil {
		return findings{}, err
	}
	defer os.RemoveAll(dir)
	const magic, vocabulary, width, mels, frequencies = 0x67676d6c, 51864, 64, 80, 201
	header := []int32{magic, vocabulary, width, width, 1, 1, width, width, 1, 1, mels, 1, mels, frequencies}
	empty, _ := binary.Append(nil, binary.LittleEndian, append(header, make([]int32, mels*frequencies+1)...)) // filters of zero, and no words
	model, sound := filepath.Join(dir, "empty.bin"), filepath.Join(dir, "silence.wav")
	if err := errors.Join(os.WriteFile(model, empty, 0o600), os.WriteFile(sound, audio.FromPCM(make([]byte, 1600), 16000).WAV(), 0o600)); err != nil {
		return findings{}, err
	}
	log, _ := run(ctx, path, "--model", model, "--file", sound) // what a build does not say stays unknown
	f := findings{CPUFeatures: parseFeatures(log)}
	if match := regexp.MustCompile(`whisper_backend_init_gpu: using (\S+) backend`).FindStringSubmatch(log); match != nil {
		f.Devices = []Device{{ID: match[1], Backend: strings.TrimRight(match[1], "0123456789"), Name: match[1]}}
	}
	return f, ctx.Err()
}

// parseVersion reads "version: 9222 (3c585b3)" and "version: 0.4.1-dev (build 10991, commit 930e2fa59)".
// A build made outside a full clone counts itself 0 or 1.
func parseVersion(text string) string {
	match := regexp.MustCompile(`(?m)^version: (?:\S+ \(build )?([^\s,]+)(?:(?: \(|, commit )(\w+)\))?`).FindStringSubmatch(text)
	if match == nil {
		return ""
	}
	if match[1] == "0" || match[1] == "1" {
		return match[2]
	}
	return tag(match[1])
}

// parseFeatures reads "system_info: ... | CUDA : USE_GRAPHS = 1 | CPU : SSE3 = 1 | AVX = 1 |".
func parseFeatures(text string) []string {
	_, line, _ := strings.Cut(text, "system_info:")
	line, _, _ = strings.Cut(line, "\n")
	var features []string
	backend := "CPU" // older builds name none
	for part := range strings.SplitSeq(line, "|") {
		if name, rest, ok := strings.Cut(part, " : "); ok {
			backend, part = strings.TrimSpace(name), rest
		}
		if name, ok := strings.CutSuffix(strings.TrimSpace(part), " = 1"); ok && backend == "CPU" {
			features = append(features, name)
		}
	}
	return features
}
