package main

import (
	"fmt"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/inspect"
	"github.com/xdpfab/xdpfab/internal/tool/dump"
	"github.com/xdpfab/xdpfab/internal/tool/exit"
)

func newDumpCommand() *cobra.Command {
	var o dump.Options
	cmd := &cobra.Command{
		Use:   "dump IFACE",
		Short: "Capture the datagrams of running endpoints, as pcap",
		Long: `Write what the endpoints on an interface send and receive to standard output,
as pcap. tcpdump on the interface cannot see the fast path.

It captures endpoints with Config.Inspect, for root and for their own user, and
also those that open later. Their traffic never waits for it: if the reader is
too slow, datagrams are left out, and it exits with 3.`,
		Example: `  sudo xdpfab dump eth0 | tcpdump -nr -
  sudo xdpfab dump eth0 --count 1000 >eth0.pcap`,
		Args:              oneArg("an interface such as eth0"),
		ValidArgsFunction: interfaceNames,
		RunE: func(cmd *cobra.Command, args []string) error {
			if _, err := unix.IoctlGetTermios(unix.Stdout, unix.TCGETS); err == nil {
				return exit.Usagef("pcap is not for a terminal: run `xdpfab dump %s | tcpdump -nr -`", advice.Quote(args[0]))
			}
			o.Out = survivableStdout()
			o.Started = func(r inspect.Report) {
				fmt.Fprintln(cmd.ErrOrStderr(), "xdpfab: capturing", advice.Printable(nameInspected(r)))
			}
			totals, err := dump.Run(cmd.Context(), args[0], o)
			switch {
			case err != nil:
				return err
			case totals.Cut:
				return exit.Shortfallf("wrote %d datagrams, and a capture broke off: its process died, or the reader was too slow", totals.Written)
			case totals.Missed > 0:
				return exit.Shortfallf("wrote %d datagrams and left out %d: the reader was too slow", totals.Written, totals.Missed)
			}
			return nil
		},
	}
	cmd.Flags().Uint64VarP(&o.Count, "count", "c", 0, "stop after this many datagrams (default: at Ctrl-C)")
	return cmd
}
