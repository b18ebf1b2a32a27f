# Makes the reference of the calls from the public headers: docs/calls.md on stdout, or with
# -v man=FOLDER a manual page for each. A call's text is the /** comment before it, and then the notes
# of its section. A section starts at a /* comment on lines of its own, whose first sentence is its title.

function first_sentence(text) {
    sub(/[.:]( .*|$)/, "", text)
    return text
}

function mark_up(text, before, after,    out) {
    while (match(text, /@p [a-z_0-9]+|weft_[a-z_]+\([A-Z]*\)|WEFT_[A-Z_0-9]+\*?|\*[a-z_]+/)) {
        word = substr(text, RSTART, RLENGTH)
        sub(/^@p /, "", word)
        out = out substr(text, 1, RSTART - 1) before word after
        text = substr(text, RSTART + RLENGTH)
    }
    return out text
}

function roff(text) {
    gsub(/\\/, "\\\\e", text)
    return "\\&" mark_up(text, "\\fB", "\\fP")
}

function write_page(name, prototype, text,    page, summary, i) {
    page = man "/" name ".3"
    summary = mark_up(first_sentence(text), "", "")
    printf ".TH %s 3\n.SH NAME\n%s \\- %s%s\n", toupper(name), name, tolower(substr(summary, 1, 1)), substr(summary, 2) >page
    printf ".SH SYNOPSIS\n.nf\n#include <%s>\n\n%s\n.fi\n.SH DESCRIPTION\n%s\n", header, prototype, roff(text) >page
    if (notes != "")
        printf ".SS %s\n%s\n", title, roff(notes) >page
    for (i = 1; i <= ntypes; i++)
        if (prototype ~ "[( ]" type_names[i] " \\*")
            printf ".PP\n.nf\n%s\n.fi\n", types[i] >page
    if (prototype ~ /^weft_status/) {
        print ".SH RETURN VALUE\nAfter an error, \\fBweft_get_last_error\\fP(3) gives its cause and remedy." >page
        for (i = 1; i <= nstatuses; i++)
            printf ".TP\n.B %s\n%s\n", statuses[i], meanings[i] >page
    }
    print ".SH SEE ALSO\n.BR weft (1),\n.BR weft.json (5)" >page
    close(page)
}

function write_entry(name, prototype, text) {
    if (!has_heading++)
        printf "\n## %s\n\nIn `%s`.%s\n", title, header, notes == "" ? "" : " " mark_up(notes, "`", "`")
    printf "\n### %s\n\n```c\n%s\n```\n\n%s\n", name, prototype, mark_up(text, "`", "`")
}

# Continuation lines lose as much as the first one does, and so stay aligned.
function read_prototype(    prototype, cut) {
    cut = length($0)
    sub(/^(WEFT_EXPORT|static inline) /, "")
    cut -= length($0)
    for (prototype = $0; prototype !~ /\);?$/ && getline > 0;)
        prototype = prototype "\n" substr($0, cut + 1)
    sub(/;?$/, ";", prototype)
    return prototype
}

BEGIN {
    if (!man)
        print "# Calls\n\nEvery call of Weft's C interface. Each is also a manual page, such as `man weft_all_reduce`. Start with\nthe [API guide](api.md). `make reference` makes this page from the headers.\n\nMost calls return one of these. After an error, `weft_get_last_error()` gives its cause and remedy.\n\n| Status | Means |\n|---|---|"
}

FNR == 1 { header = FILENAME; sub(/.*include\//, "", header) }

/^\/\*/ {
    for (comment = $0; comment !~ /\*\/$/ && getline > 0;) {
        sub(/^ \*( |$)/, "")
        comment = comment " " $0
    }
    is_doc = comment ~ /^\/\*\*/
    gsub(/^\/\*+ *| *\*\/$/, "", comment)
    gsub(/  +/, " ", comment)
    if (!is_doc) {
        title = first_sentence(comment)
        notes = substr(comment, length(title) + 3)
        notes = toupper(substr(notes, 1, 1)) substr(notes, 2)
        has_heading = 0
    }
    doc = is_doc ? comment : ""
    next
}

/^    WEFT_[A-Z_]+ = [0-9]+, +\/\*/ && !has_all_statuses {
    statuses[++nstatuses] = $1
    gsub(/^.*\/\* | \*\/$/, "")
    meanings[nstatuses] = toupper(substr($0, 1, 1)) substr($0, 2) "."
    if (!man)
        printf "| `%s` | %s |\n", statuses[nstatuses], meanings[nstatuses]
}

/^} weft_status;/ { has_all_statuses = 1 }

/^(typedef )?struct (weft_[a-z_]+ )?\{/ {
    type_names[++ntypes] = $2
    for (types[ntypes] = $0; $0 !~ /^}/ && getline > 0;)
        types[ntypes] = types[ntypes] "\n" $0
    if ($2 != "")
        type_names[ntypes] = substr($2, 1, length($2) - 1)
}

/^(WEFT_EXPORT|static inline) / {
    declared = read_prototype()
    match(declared, /weft_[a-z_]+\(/)
    call = substr(declared, RSTART, RLENGTH - 1)
    if (doc == "") {
        print header ": " call " needs a /** comment of its own" >"/dev/stderr"
        failed = 1
    } else if (man) {
        write_page(call, declared, doc)
    } else {
        write_entry(call, declared, doc)
    }
}

{ doc = "" }

END { exit failed }
