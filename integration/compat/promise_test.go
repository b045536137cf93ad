// Package compat holds the whole module to its rules: what is public stays, imports run downward, and the manual
// names only what exists.
package compat

import (
	"flag"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/assay/assay/internal/cli"
	"github.com/assay/assay/internal/testkit/jobtest"
)

var update = flag.Bool("update", false, "add what has become public to the lists in testdata")

// holdTo fails if a line of the file is gone, or a line is new to it.
func holdTo(t *testing.T, path string, lines []string) {
	text, err := os.ReadFile(path)
	jobtest.Check(t, err)
	promised := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
	for _, line := range promised {
		if !slices.Contains(lines, line) {
			t.Errorf("users rely on this, and it is gone or changed: %s", line)
		}
	}
	all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(promised, lines))))
	if *update {
		jobtest.Check(t, os.WriteFile(path, []byte(strings.Join(all, "\n")+"\n"), 0o644))
		return
	}
	for _, line := range slices.DeleteFunc(all, func(line string) bool { return slices.Contains(promised, line) }) {
		t.Errorf("this would have to work for ever; hide it, or run the test with -update: %s", line)
	}
}

func TestCommandsAndFlagsStay(t *testing.T) {
	var lines []string
	var walk func(*cobra.Command)
	walk = func(cmd *cobra.Command) {
		lines = append(lines, cmd.CommandPath())
		cmd.LocalFlags().VisitAll(func(f *pflag.Flag) { lines = append(lines, cmd.CommandPath()+" --"+f.Name) })
		for _, sub := range cmd.Commands() {
			walk(sub)
		}
	}
	walk(cli.Commands())
	holdTo(t, "testdata/commands.txt", lines)
}

// The generated package is left to buf breaking.
func TestExportedNamesStay(t *testing.T) {
	packages := list(t, "-export")
	compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(packages[path].Export) })
	var lines []string
	for path, p := range packages {
		name, ours := strings.CutPrefix(path, module)
		if !ours || p.Name == "main" || p.GoFiles == nil || strings.Contains(name, "internal/") || within(name, "proto") {
			continue
		}
		loaded, err := compiled.Import(path)
		jobtest.Check(t, err)
		for _, id := range loaded.Scope().Names() {
			lines = append(lines, describe(name+".", loaded.Scope().Lookup(id))...)
		}
	}
	holdTo(t, "testdata/names.txt", lines)
}

// describe gives a line for an exported name, and for each of its fields and methods.
func describe(prefix string, o types.Object) (lines []string) {
	short := func(p *types.Package) string { return p.Name() }
	if _, isType := o.(*types.TypeName); !o.Exported() {
		return nil
	} else if !isType {
		return []string{fmt.Sprint(prefix, o.Name(), " ", types.TypeString(unnamed(o.Type()), short))}
	}
	prefix += o.Name()
	if fields, isStruct := o.Type().Underlying().(*types.Struct); isStruct {
		for field := range fields.Fields() {
			lines = append(lines, describe(prefix+".", field)...)
		}
	}
	for method := range types.NewMethodSet(types.NewPointer(o.Type())).Methods() {
		lines = append(lines, describe(prefix+".", method.Obj())...)
	}
	return append(lines, prefix)
}

// unnamed drops the names of a function's parameters, which no caller depends on.
func unnamed(t types.Type) types.Type {
	s, isFunc := t.(*types.Signature)
	if !isFunc {
		return t
	}
	bare := func(tuple *types.Tuple) *types.Tuple {
		var vars []*types.Var
		for v := range tuple.Variables() {
			vars = append(vars, types.NewParam(token.NoPos, nil, "", v.Type()))
		}
		return types.NewTuple(vars...)
	}
	return types.NewSignatureType(nil, nil, nil, bare(s.Params()), bare(s.Results()), s.Variadic())
}
