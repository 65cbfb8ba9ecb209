package client

import "os"

func openSocketFile(string) *os.File { return nil }
