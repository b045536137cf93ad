package readoption

import "google.golang.org/protobuf/reflect/protoreflect"

// Help has one line about each of Fields, by the field's name. The lines are written for flags: back quotes mark the
// word that stands for the value, and "(=false: ...)" says what turning an option off does.
var Help = map[protoreflect.Name]string{
	"label":           "the `column` of a table that holds the labels, or several; for CIFAR-100, fine or coarse",
	"resize":          "bring images to this `HEIGHT,WIDTH`",
	"validation":      "hold out this `share` or count of the training rows for validation",
	"test":            "hold out this `share` or count of the rows for testing (default 0.1)",
	"max_rows":        "read only this `number` of rows from the start of each split",
	"label_file":      "the `file` that gives each image's label, or a pattern for several (none: go by the folders)",
	"image":           "the `column` that names or holds the images",
	"context":         "the `bytes` in a row of plain text (default 64)",
	"checksum":        "the `SHA-256` that the file or the download must have",
	"format":          "read the source as this `kind`: idx, cifar, npz, images, table or text",
	"file":            "read only this `file` or folder of the source",
	"label_kind":      "read labels as this `kind`: classes or real",
	"channels":        "give images this `number` of channels: 1 or 3",
	"channels_last":   "an array of images has its channels last (=false: first)",
	"skip_unreadable": "leave out images that cannot be decoded",
	"missing":         "the `remedy` for a cell without a value: drop its row, or fill it",
	"ignore":          "leave out these `columns`",
	"categorical":     "read these `columns` as categories",
	"numeric":         "read these `columns` as numbers, and any text in them as missing",
	"spellings":       "the `remedy` for values such as south and South: merge them, or keep them apart",
	"quotes":          "double quotes enclose a table's cells (=false: they are text)",
	"sheet":           "read the sheet of this `name` from a workbook",
	"join":            "read several files of one split as parts of one whole",
	"slots_by":        "give each slot the rows of one file, or of one value of this `column`",
	"delimiter":       "the `character` between cells, or tab or space",
	"decimal":         "the decimal `mark`: point or comma",
	"header":          "the first row names the columns (=false: it is data)",
	"skip_lines":      "pass over this `number` of lines at the top of a table",
	"charset":         "the `encoding` of a file that is not Unicode, such as windows-1252",
	"center":          "keep the precision of columns such as time stamps by centring them (=false: do not)",
	"unseen_classes":  "accept validation and test rows of classes that no training row has",
	"partial":         "read a source that lacks some of its files, or of which many are passed over",
	"inputs":          "read the NumPy arrays of these `names`, as the inputs of a model that has several",
	"prompt":          "with a tokenizer, the `column` that holds the prompts",
	"completion":      "with a tokenizer, the `column` that holds the completions",
	"text":            "with a tokenizer, the `column` that holds the texts",
	"train_on":        "with a tokenizer, the `tokens` to train on: answers or all",
	"chat_template":   "with a tokenizer, put prompts and completions in the model's chat template (=false: do not)",
	"packing":         "with a tokenizer, let short examples share a row in training (=false: do not)",
}

// Choices lists the values of each option that takes one of a few words.
var Choices = map[protoreflect.Name][]string{
	"format":     {"idx", "cifar", "npz", "images", "table", "text"},
	"label_kind": {"classes", "real"},
	"missing":    {"drop", "fill"},
	"spellings":  {"merge", "keep"},
	"decimal":    {"point", "comma"},
	"train_on":   {"answers", "all"},
}
