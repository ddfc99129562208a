package plain

import "syscall"

type handle = syscall.Handle

func reusePort(handle) error { return errUnsupported("ReusePort") }

func (s *socket) askForTimes(handle) error {
	if s.opts.Timestamps {
		return errUnsupported("Timestamps")
	}
	return nil
}

func arrival([]byte) int64 { return 0 }
