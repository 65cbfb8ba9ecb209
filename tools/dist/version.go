package main

import (
	"regexp"
	"strings"
	"time"
)

// debianVersion turns the output of `git describe --tags --always --dirty` into a version that dpkg sorts as
// history went. With no version among the tags, the commit's time gives the order.
func debianVersion(described string, committed time.Time) string {
	plain := func(text string) string {
		return strings.Trim(regexp.MustCompile(`[^A-Za-z0-9]+`).ReplaceAllString(text, "."), ".")
	}
	described, dirty := strings.CutSuffix(described, "-dirty")
	version := "0~git" + committed.Format("20060102150405") + "." + plain(described)
	if m := regexp.MustCompile(`^v?(\d+(?:\.\d+)+)(.*?)(-\d+-g[0-9a-f]+)?$`).FindStringSubmatch(described); m != nil {
		version = m[1]
		if early := plain(m[2]); early != "" {
			version += "~" + early
		}
		if later := plain(m[3]); later != "" {
			version += "+" + later
		}
	}
	if dirty {
		version += "+dirty"
	}
	return version
}
