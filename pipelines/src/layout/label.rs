//! What a part of a page is, under the names that PP-DocLayout gives.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Label {
    Text,
    DocTitle,
    ParagraphTitle,
    FigureTitle,
    Abstract,
    Content,
    Reference,
    Footnote,
    Algorithm,
    AsideText,
    FormulaNumber,
    Header,
    Footer,
    Number,
    HeaderImage,
    FooterImage,
    Image,
    Chart,
    Seal,
    Formula,
    Table,
}

/// Each label's name, and then what other layout models call it.
const NAMES: [(Label, &[&str]); 21] = [
    (Label::Text, &["text"]),
    (Label::DocTitle, &["doc_title"]),
    (
        Label::ParagraphTitle,
        &["paragraph_title", "title", "abstract_title", "reference_title", "content_title"],
    ),
    (
        Label::FigureTitle,
        &[
            "figure_title",
            "table_title",
            "chart_title",
            "figure_caption",
            "table_caption",
            "figure_table_chart_title",
        ],
    ),
    (Label::Abstract, &["abstract"]),
    (Label::Content, &["content"]),
    (Label::Reference, &["reference", "reference_content"]),
    (Label::Footnote, &["footnote", "vision_footnote"]),
    (Label::Algorithm, &["algorithm"]),
    (Label::AsideText, &["aside_text"]),
    (Label::FormulaNumber, &["formula_number"]),
    (Label::Header, &["header"]),
    (Label::Footer, &["footer"]),
    (Label::Number, &["number"]),
    (Label::HeaderImage, &["header_image"]),
    (Label::FooterImage, &["footer_image"]),
    (Label::Image, &["image", "figure", "flowchart"]),
    (Label::Chart, &["chart"]),
    (Label::Seal, &["seal"]),
    (Label::Formula, &["formula", "equation", "display_formula", "inline_formula"]),
    (Label::Table, &["table"]),
];

impl Label {
    /// Running heads and page numbers.
    pub const MARGINAL: [Self; 5] =
        [Self::Number, Self::Header, Self::HeaderImage, Self::Footer, Self::FooterImage];

    pub fn named(name: &str) -> Option<Self> {
        let name = name.to_lowercase().replace([' ', '-'], "_");
        NAMES.iter().find(|(_, names)| names.contains(&&*name)).map(|&(label, _)| label)
    }

    pub fn name(self) -> &'static str {
        NAMES[self as usize].1[0]
    }

    /// Whether it is kept as a picture.
    pub fn is_picture(self) -> bool {
        use Label::*;
        matches!(self, HeaderImage | FooterImage | Image | Chart | Seal | Formula)
    }

    /// Whether it is read as one piece, with whatever text it holds.
    pub(super) fn is_object(self) -> bool {
        self.is_picture() || self == Self::Table
    }

    pub(super) fn is_title(self) -> bool {
        matches!(self, Self::DocTitle | Self::ParagraphTitle)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_label_is_found_by_its_name() {
        assert!(NAMES.iter().all(|&(label, _)| Label::named(label.name()) == Some(label)));
        assert_eq!(Label::named("Figure caption"), Some(Label::FigureTitle));
    }
}
