package main

import "strings"

// withoutMethods rewords the library's advice where that names a Go method. It suits
// what is said of any endpoint, also of another process's.
var withoutMethods = strings.NewReplacer(
	"call Attach to get", "restart the program to get",
	"receive from one first, or call Connect", "wait for a caller",
	"give an address, or call Connect", "wait for a caller",
	"keep to Info().MaxPayload", "send smaller ones, with --size",
	"try later, or serve several peers there with ListenFramed", "try later",
	"; open a new endpoint", "",
)

// flagTerms turns the library's settings into the flags of cat.
var flagTerms = strings.NewReplacer(
	"Config.Interface", "--interface",
	"Config.Path is PathKernel", "--path is kernel",
	"set Config.SoleMember, or use PathAuto or PathKernel", "use --path auto or --path kernel",
	"PathAuto or PathKernel", "--path auto or --path kernel",
	"PathXDP or Config.Pin", "--path xdp",
	"PathXDP", "--path xdp",
	"sets Framed", "has --framed",
	"set Framed", "use --framed",
	"use a faster one, or raise Config.Linger", "give --pcap a faster file",
)

type inFlagTerms struct{ error }

func (e inFlagTerms) Error() string { return flagTerms.Replace(e.error.Error()) }
func (e inFlagTerms) Unwrap() error { return e.error }
