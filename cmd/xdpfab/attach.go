package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/pin"
	"github.com/xdpfab/xdpfab/internal/tool/attach"
	"github.com/xdpfab/xdpfab/internal/tool/exit"
)

func newAttachCommand() *cobra.Command {
	var o attach.Options
	cmd := pinCommand(&o, func(cmd *cobra.Command) (string, error) {
		if o.Endpoints < 0 || o.Endpoints > attach.MaxEndpoints {
			return "", exit.Usagef("--endpoints is %d: use 1 to %d", o.Endpoints, attach.MaxEndpoints)
		}
		native, err := attach.Attach(cmd.Context(), o)
		if !native {
			return "attached in generic mode", err
		}
		return "attached in native mode", err
	})
	cmd.Use = "attach IFACE --pin DIR"
	cmd.Short = "Attach the XDP program for good, for processes with Config.Pin"
	cmd.Long = `Attach the XDP program and pin it, so that it stays while processes with
Config.Pin come and go. The pins get the owner of DIR. A program that is there
already stays, and one of another version is replaced without a detach.`
	cmd.Example = `  sudo xdpfab attach eth0 --pin /sys/fs/bpf/app
  sudo xdpfab attach eth0 --pin /sys/fs/bpf/app --slot /sys/fs/bpf/lb/progs:3`
	cmd.Flags().IntVar(&o.Endpoints, "endpoints", 0, "make room for this Config.Endpoints")
	cmd.Flags().BoolVar(&o.Generic, "generic", false, "use generic mode if the driver refuses XDP")
	cmd.Flags().BoolVar(&o.NoIPsec, "no-ipsec", false, "promise no IPsec to users without CAP_NET_ADMIN")
	return cmd
}

func newDetachCommand() *cobra.Command {
	var o attach.Options
	cmd := pinCommand(&o, func(cmd *cobra.Command) (string, error) {
		found, err := attach.Detach(cmd.Context(), o)
		if !found {
			return "nothing to detach: no program is pinned for it in " + o.Pin, err
		}
		return "detached", err
	})
	cmd.Use = "detach IFACE --pin DIR"
	cmd.Short = "Take a pinned XDP program off, and remove its pins"
	cmd.Long = `Take the program that is pinned in DIR off the interface, or out of its slot,
and remove its pins. It touches no other program, and refuses while a process
uses this one.`
	cmd.Example = `  sudo xdpfab detach eth0 --pin /sys/fs/bpf/app`
	return cmd
}

// pinCommand has what attach and detach share. It prints what do returns.
func pinCommand(o *attach.Options, do func(*cobra.Command) (string, error)) *cobra.Command {
	var slot string
	cmd := &cobra.Command{
		Args:              oneArg("an interface such as eth0"),
		ValidArgsFunction: interfaceNames,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if o.Interface = args[0]; o.Pin == "" {
				return exit.Usagef("--pin is missing: name a folder on bpffs, such as /sys/fs/bpf/app")
			}
			if cmd.Flags().Changed("slot") {
				if o.Slot, err = pin.ParseSlot(slot); err != nil {
					return exit.Usagef("--slot: %w", err)
				}
			}
			outcome, err := do(cmd)
			if err == nil {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), advice.Printable(o.Interface+": "+outcome))
			}
			return err
		},
	}
	cmd.Flags().StringVar(&o.Pin, "pin", "", "the folder `DIR` on bpffs, as in Config.Pin")
	cmd.Flags().StringVar(&slot, "slot", "", "a slot of a pinned tail-call array, as `PATH:N`")
	cobra.CheckErr(cmd.MarkFlagDirname("pin"))
	return cmd
}
