package digest

import "syscall"

func deviceAndChange(s *syscall.Stat_t) (uint64, syscall.Timespec) { return s.Dev, s.Ctim }
