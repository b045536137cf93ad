package ingest

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/assay/assay/internal/data/ingest/table"
	"github.com/assay/assay/internal/data/ingest/unpack"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/sys/charset"
)

// A format describes one kind of dataset: how to recognise its files, and how to open them.
type format struct {
	name    string // the value of the format option that selects this format
	noun    string // what messages call a dataset of this format
	options string // the options that the format accepts besides the common ones, separated by spaces
	// claims reports whether the file names follow this format's layout. The field is nil for tables and texts, which
	// are recognised by their content.
	claims func(files []unpack.File) bool
	open   func(r *reading, files []unpack.File) (*source, error)
}

var (
	tableFormat = &format{
		name: "table", noun: "a table", open: (*reading).openTable,
		options: columnOptions + "delimiter decimal quotes header skip_lines charset sheet",
	}
	textFormat = &format{name: "text", noun: "plain text", open: (*reading).openText, options: "context charset join"}
	formats    = []*format{
		{
			name: "idx", noun: "IDX files", claims: claimsIDX, open: (*reading).openIDX,
			options: "label_kind resize channels unseen_classes",
		},
		{
			name: "cifar", noun: "CIFAR files", claims: claimsCIFAR, open: (*reading).openCIFAR,
			options: "label resize channels unseen_classes",
		},
		{
			name: "npz", noun: "NumPy arrays", claims: claimsArrays, open: (*reading).openArrays,
			options: "label_kind resize channels channels_last center unseen_classes",
		},
		{
			name: "images", noun: "a folder of images", claims: claimsImages, open: (*reading).openImages,
			options: imageOptions,
		},
		tableFormat,
		textFormat,
	}
)

// maxNesting is the greatest depth to which archives inside archives are opened.
const maxNesting = 4

// detect returns the format of a source, and the files that the format should open. If the only data file is an
// archive, detect looks inside the archive.
func (r *reading) detect(files []unpack.File) (_ *format, _ []unpack.File, err error) {
	wanted := r.Spec.File != nil
	for range maxNesting + 1 {
		if chosen := choose(files, r.Spec.GetFile()); wanted && len(chosen) > 0 {
			files, wanted = chosen, false
			r.lone = len(chosen) == 1 && strings.EqualFold(path.Base(chosen[0].Name), path.Base(r.Spec.GetFile()))
		}
		files = r.asOnlySplit(files)
		if f, err := r.claimant(files); !wanted && (f != nil || err != nil) {
			return f, files, err
		}
		loose := withoutDocuments(files)
		if expanded, err := r.expandImageArchives(files); err != nil {
			return nil, nil, err
		} else if expanded != nil {
			files = expanded
			continue
		}
		var head []byte
		if len(loose) == 1 {
			head, err = loose[0].Head()
			if err != nil {
				return nil, nil, fmt.Errorf("%s: %w", loose[0].Name, err)
			}
		}
		if !isPacking(head) && wanted {
			return nil, nil, fmt.Errorf("file is %q, and the source has no such file or folder; it holds %s",
				r.Spec.GetFile(), listFiles(files))
		} else if !isPacking(head) {
			f, err := r.detectLoose(loose)
			if err == nil {
				lost := filter(files, func(f unpack.File) bool { return isLeftOutData(f) && f.Ext() != loose[0].Ext() })
				err = r.checkPassedOver(lost, len(loose), "beside "+listFiles(loose), "set file to the one to read")
			}
			if err == nil {
				r.noteUnread(files, loose)
			}
			return f, loose, err
		}
		files, err = loose[0].Entries()
		if err != nil {
			return nil, nil, fmt.Errorf("%s: %w", loose[0].Name, err)
		}
		r.lone = false
	}
	return nil, nil, fmt.Errorf("the source has archives more than %d deep, which is the limit; unpack it", maxNesting)
}

// isPacking reports whether a file with these first bytes is an archive of other files. A workbook is not.
func isPacking(head []byte) bool { return unpack.IsArchive(head) && !table.IsWorkbook(head) }

// claimant returns the format whose layout the file names follow, or nil if there is none. Two matches are an error.
func (r *reading) claimant(files []unpack.File) (found *format, err error) {
	if len(r.Spec.GetInputs()) > 0 && slices.ContainsFunc(files, isArray) {
		return fieldsFormat, nil
	}
	for _, f := range formats {
		if f.claims == nil || r.Spec.Format != nil && r.Spec.GetFormat() != f.name || !f.claims(files) {
			continue
		} else if found != nil {
			return nil, fmt.Errorf("the source holds both %s and %s; set format to %s or %s",
				found.noun, f.noun, found.name, f.name)
		}
		found = f
	}
	if found == nil {
		return r.imagesByContent(files)
	}
	return found, nil
}

// choose returns the files that the file option selects, by the name of a file or a folder. The name may leave out
// the enclosing folders.
func choose(files []unpack.File, name string) []unpack.File {
	name = "/" + strings.Trim(norm.NFC.String(path.Clean(name)), "/") + "/"
	for _, matches := range []func(whole, part string) bool{strings.HasPrefix, strings.Contains} {
		if chosen := filter(files, func(f unpack.File) bool { return matches("/"+f.Name+"/", name) }); len(chosen) > 0 {
			return chosen
		}
	}
	return nil
}

func filter(files []unpack.File, keep func(unpack.File) bool) (kept []unpack.File) {
	for _, f := range files {
		if keep(f) {
			kept = append(kept, f)
		}
	}
	return kept
}

// documentName matches the lower-case names of files that accompany a dataset, such as its README and its licence.
var documentName = regexp.MustCompile(
	`^(readme|licen[cs]e|copying|citation|changelog|index$|_success$|sha\d+sums|md5sums|` +
		`_(common_)?metadata$|_(started|committed)_|(sample|gender|example)[-_ ]?submission|` +
		`submission([-_ ]?(sample|example|format))?\.)|` +
		`\.(md|rst|names|pdf|html?|py|ipynb|ya?ml|json|sha256|md5|png|jpe?g)$`)

// withoutDocuments removes the files that documentName matches. If that would leave nothing, the JSON files are the
// data. If there are none, all files are returned.
func withoutDocuments(files []unpack.File) []unpack.File {
	if rest := filter(files, func(f unpack.File) bool { return !documentName.MatchString(f.Base()) }); len(rest) > 0 {
		return rest
	}
	isData := func(f unpack.File) bool { return f.Ext() == ".json" && !slices.Contains(descriptionFiles, f.Base()) }
	if rest := filter(files, isData); len(rest) > 0 && !slices.ContainsFunc(files, hasImageName) {
		return rest
	}
	return files
}

func listFiles(files []unpack.File) string {
	var names []string
	for _, f := range files {
		names = append(names, f.Name)
	}
	return cmp.Or(table.List(names), "no files")
}

const otherSources = "a source may also be an .npz file, IDX or CIFAR files, or a folder of images for each class"

// detectLoose chooses between the table and text formats for files that no other format has claimed. If the files are
// neither tables nor texts, the error says what they appear to be.
func (r *reading) detectLoose(files []unpack.File) (*format, error) {
	forced := r.Spec.GetFormat()
	isCIFARPickle := func(f unpack.File) bool { return f.Base() == "batches.meta" || f.Base() == "meta" }
	switch {
	case forced != "" && forced != tableFormat.name && forced != textFormat.name:
		return nil, fmt.Errorf("format is %s, and the source is not laid out so; it holds %s", forced, listFiles(files))
	case len(files) == 0:
		return nil, errors.New("the source holds no table or text; " + otherSources)
	case !slices.ContainsFunc(files, func(f unpack.File) bool { return !hasImageName(f) }):
		return nil, errNoClasses
	case slices.ContainsFunc(files, func(f unpack.File) bool {
		return strings.HasSuffix(f.Name, "xl/workbook.xml") || f.Name == "content.xml"
	}):
		return nil, errors.New("the source is a spreadsheet; save it as CSV")
	case slices.ContainsFunc(files, func(f unpack.File) bool { return f.Ext() == ".npy" }):
		return nil, fmt.Errorf("the source holds %s, and arrays must be named x_train and y_train; "+
			"save them with np.savez(file, x_train=x, y_train=y)", listFiles(files))
	case slices.ContainsFunc(files, isCIFARPickle):
		return nil, errors.New("the source looks like CIFAR's Python version, whose pickles are never loaded; " +
			"download the binary version")
	}
	splits, err := r.bySplit(files)
	if err != nil {
		return nil, fmt.Errorf("%w (%s)", err, otherSources)
	}
	for _, f := range files {
		if err := r.checkContent(f); err != nil {
			return nil, err
		}
	}
	if forced == textFormat.name {
		return textFormat, nil
	}
	return r.tableOrText(splits[dataset.Train][0])
}

// checkContent returns an error if the first bytes of a file show that it is not a table or a text. When the format
// option says text, any content is accepted, except binary data for which the charset option names no encoding.
func (r *reading) checkContent(f unpack.File) error {
	head, err := f.Head()
	if err != nil {
		return fmt.Errorf("%s: %w", f.Name, err)
	}
	if r.Spec.GetFormat() == textFormat.name {
		if table.IsParquet(head) {
			return fmt.Errorf("%s is a Parquet file, whose own bytes are not text; remove format", f.Name)
		} else if r.Spec.Charset == nil && looksBinary(charset.Text(head)) {
			return fmt.Errorf("%s looks like binary data; %s; to train on its bytes, set charset to utf-8",
				f.Name, utf16Remedy)
		}
		return nil
	}
	what := resemblance(head, r.Spec.GetCharset())
	stored := table.FormatOf(f, head, r.Spec.GetCharset())
	isForText := r.Context != 0 || r.Spec.Context != nil // JSON is then more likely to be chats than a table.
	if what == plainText || stored != table.Delimited && (stored != table.JSON || !isForText) {
		return nil
	}
	if what == binaryData {
		what += "; " + utf16Remedy
	} else if stored == table.JSON && isForText { // A table would be refused too, however it was written.
		what = "JSON; set format to text, or read chats with a pretrained model"
	}
	return fmt.Errorf("%s is not a table or a text: it looks like %s", f.Name, what)
}

func (r *reading) tableOrText(f unpack.File) (*format, error) {
	head, err := f.Head()
	switch {
	case err != nil:
		return nil, err
	case table.FormatOf(f, head, r.Spec.GetCharset()) != table.Delimited:
		return tableFormat, nil
	case r.Spec.Format != nil, slices.Contains([]string{".csv", ".tsv", ".tab"}, f.Ext()):
		return tableFormat, nil
	case r.Spec.Label != nil, r.Spec.Delimiter != nil, r.Spec.Header != nil, r.Spec.SkipLines != nil:
		return tableFormat, nil
	case r.Context != 0, r.Spec.Context != nil:
		return textFormat, nil
	}
	switch verdict, err := table.Judge(f, r.Spec); {
	case err != nil:
		return nil, fmt.Errorf("%s: %w", f.Name, err)
	case verdict == table.Unsure:
		return nil, fmt.Errorf("%s could be a table of words, or plain text; set format to table or text", f.Name)
	case verdict == table.Tabular:
		return tableFormat, nil
	}
	return textFormat, nil
}
