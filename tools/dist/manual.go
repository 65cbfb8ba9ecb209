package main

import (
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"
)

// help returns a command's --help. The page is made of those, so the two cannot disagree.
type help func(command []string) (string, error)

func helpOf(program string) help {
	return func(command []string) (string, error) {
		out, err := exec.Command(program, append(slices.Clone(command), "--help")...).Output()
		return string(out), err
	}
}

const manualHead = `.TH DRAYMAN 1 %s drayman "User Commands"
.nh
.ad l
.SH NAME
drayman \- serve many AI models behind one port, within a memory budget
.SH SYNOPSIS
.B drayman
.I command
.RI [ flags ]
.SH DESCRIPTION
`

const manualFoot = `.SH EXIT STATUS
0 for success, 1 for failure, 2 for wrong use, and 3 if a gate or a check failed.
.SH FILES
.TP
.IR ./drayman.yaml ", " \(ti/.config/drayman/drayman.yaml
The configuration.
.TP
.I \(ti/.local/share/drayman
Engines and models.
.TP
.I \(ti/.local/state/drayman
Jobs, timings and results.
.SH SEE ALSO
.BR draymanctl (8),
and the manual in
.IR share/doc/drayman/docs .
`

func manual(h help, date time.Time) (string, error) {
	var page strings.Builder
	fmt.Fprintf(&page, manualHead, date.Format(time.DateOnly))
	err := describe(&page, h, nil)
	return page.String() + manualFoot, err
}

// describe writes a command, and then those beneath it.
func describe(page *strings.Builder, h help, command []string) error {
	text, err := h(command)
	if err != nil {
		return fmt.Errorf("drayman %s --help: %w", strings.Join(command, " "), err)
	}
	var subcommands []string
	section, flag := "", regexp.MustCompile(`^\s+(-.*?)\s{3,}(.*)$`)
	for line := range strings.SplitSeq(text, "\n") {
		words := strings.Fields(line)
		switch {
		case slices.Contains([]string{"Usage:", "Aliases:", "Examples:", "Available Commands:", "Flags:", "Global Flags:"}, line):
			section = line
			if section != "Available Commands:" && !strings.HasSuffix(section, "Flags:") {
				fmt.Fprintf(page, ".PP\n%s\n", section)
			}
		case len(words) == 0 || section == "Global Flags:" || strings.HasPrefix(line, `Use "`) || words[0] == "-h,":
		case section == "Available Commands:":
			subcommands = append(subcommands, words[0])
		case section == "Flags:" && flag.MatchString(line):
			m := flag.FindStringSubmatch(line)
			fmt.Fprintf(page, ".TP\n\\fB%s\\fP\n%s\n", roff(m[1]), roff(m[2]))
		case section == "" || section == "Flags:":
			fmt.Fprintln(page, roff(line))
		default:
			fmt.Fprintf(page, ".RS 2\n%s\n.RE\n", roff(line))
		}
	}
	if command == nil {
		page.WriteString(".SH COMMANDS\n")
	}
	for _, name := range slices.DeleteFunc(subcommands, func(name string) bool { return name == "help" }) {
		sub := append(slices.Clone(command), name)
		fmt.Fprintf(page, ".SS drayman %s\n", roff(strings.Join(sub, " ")))
		if err := describe(page, h, sub); err != nil {
			return err
		}
	}
	return nil
}

// roff keeps a line from being read as markup, and lets a long list break at its commas.
func roff(line string) string {
	return `\&` + strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`, "~", `\(ti`, ",", `,\:`).Replace(strings.TrimSpace(line))
}
