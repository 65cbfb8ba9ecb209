package worker

import (
	"path/filepath"
	"slices"
)

const (
	containerLabel = "drayman.worker"
	// stopLabelled takes the container client and a label.
	stopLabelled = `ids=$("$0" ps --quiet --filter "label=$1") && { [ -z "$ids" ] || "$0" stop $ids; }`
)

// withContainerStop adds a stop command to a plain `docker run` that has none, since killing the client leaves its
// container running. The container is found by a label with the worker's mark. Its name is not used, because it might
// belong to a container that drayman did not start.
func withContainerStop(command, stop []string, mark string) (_, _ []string) {
	if len(stop) > 0 || len(command) < 2 || command[1] != "run" ||
		!slices.Contains([]string{"docker", "podman", "nerdctl"}, filepath.Base(command[0])) {
		return command, stop
	}
	label := containerLabel + "=" + mark
	return slices.Concat(command[:2], []string{"--label", label}, command[2:]), []string{shell, "-c", stopLabelled, command[0], label}
}
