package client

import (
	"os"

	"golang.org/x/sys/unix"
)

// openSocketFile returns a descriptor that only names the socket, or nil.
func openSocketFile(path string) *os.File {
	file, _ := os.OpenFile(path, unix.O_PATH, 0)
	return file
}
