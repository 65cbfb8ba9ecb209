package launch

import (
	"path"
	"slices"
	"strings"
)

// ContainerClient returns the program, such as docker, with which a command starts a container, or "".
// It is also found behind sudo or env, and in the text of `sh -c`.
func ContainerClient(command []string) string {
	words := strings.Fields(strings.Join(command, " "))
	if len(command) > 0 && isContainerClient(command[0]) {
		return path.Base(command[0])
	}
	for i, word := range words {
		if isContainerClient(word) && i+1 < len(words) && slices.Contains([]string{"run", "start", "compose", "container"}, words[i+1]) {
			return path.Base(word)
		}
	}
	return ""
}

func isContainerClient(program string) bool {
	return slices.Contains([]string{"docker", "docker-compose", "podman", "podman-compose", "nerdctl"}, path.Base(program))
}
