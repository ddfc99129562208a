//go:build !linux

package framed

func namespace() (uint64, error) { return 0, nil }
