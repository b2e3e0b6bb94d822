//! A parsed page, under PP-StructureV3's names.

use serde_json::{Value, json};

use super::analysis::{Analysis, PlacedTable};
use crate::context::Reservation;
use crate::error::Result;
use crate::image::Image;
use crate::layout::{Block, Label};
use crate::markdown::{self, Markdown, Style, continue_paragraph};
use crate::parameters::Parameters;
use crate::pipeline::Output;

pub(in crate::tasks) struct ParsedPage {
    pub(super) analysis: Analysis,
    pub(super) blocks: Vec<(Block, Content)>,
    pub(super) page_number: usize,
    pub(super) has_tables: bool,
    pub(super) presentation: Presentation,
}

/// What a block has beside its text.
pub(super) enum Content {
    Text,
    /// A JPEG file.
    Picture {
        file: Vec<u8>,
        _memory: Reservation,
    },
    Table(PlacedTable),
}

/// How a request wants its Markdown.
#[derive(Clone)]
pub(super) struct Presentation {
    pub has_images: bool,
    is_pretty: bool,
    /// Whether each block's `block_content` is Markdown too.
    formats_blocks: bool,
    ignored: Vec<Label>,
}

impl Presentation {
    pub fn take(parameters: &mut Parameters) -> Result<Self> {
        let ignored: Option<Vec<String>> =
            parameters.take("markdownIgnoreLabels", "a list of strings")?;
        Ok(Self {
            has_images: parameters.flag("returnMarkdownImages")?.unwrap_or(true),
            is_pretty: parameters.flag("prettifyMarkdown")?.unwrap_or(true),
            formats_blocks: parameters.flag("formatBlockContent")?.unwrap_or(false),
            ignored: match ignored {
                Some(names) => names.iter().filter_map(|name| Label::named(name)).collect(),
                None => Label::MARGINAL.into(),
            },
        })
    }

    pub fn shows(&self, label: Label) -> bool {
        !self.ignored.contains(&label)
    }
}

impl ParsedPage {
    fn markdown<'a>(
        &'a self,
        blocks: impl Iterator<Item = &'a (Block, Content)>,
        folder: Option<&str>,
    ) -> Markdown<'a> {
        let content = |(block, content): &'a (Block, Content)| {
            let [left, top, right, bottom] = self.analysis.in_pixels(block.bounds);
            let (number, label) = (self.page_number, block.label.name());
            let name = || format!("page_{number}_{label}_{left}_{top}_{right}_{bottom}.jpg");
            let content = match content {
                Content::Picture { file, .. } => markdown::Content::Picture(name(), Some(file)),
                Content::Table(placed) => markdown::Content::Table(placed.table.to_html()),
                Content::Text if block.label.is_picture() => {
                    markdown::Content::Picture(name(), None)
                }
                Content::Text => markdown::Content::Text,
            };
            (block, content)
        };
        let (is_pretty, page_width) =
            (self.presentation.is_pretty, self.analysis.text.size.width as f64);
        Markdown::new(&Vec::from_iter(blocks.map(content)), Style { is_pretty, folder, page_width })
    }

    fn blocks_json(&self) -> Vec<Value> {
        let mut order = 0;
        let describe = |(id, each @ (block, content)): (usize, &(Block, Content))| {
            let text = match content {
                _ if self.presentation.formats_blocks => {
                    self.markdown([each].into_iter(), Some(Markdown::FOLDER)).text
                }
                Content::Table(placed) => placed.to_html_page(),
                _ => block.text.clone(),
            };
            let is_in_body = !Label::MARGINAL.contains(&block.label);
            order += usize::from(is_in_body);
            json!({
                "block_label": block.label.name(),
                "block_content": text,
                "block_bbox": self.analysis.in_pixels(block.bounds),
                "block_id": id,
                "block_order": is_in_body.then_some(order),
            })
        };
        self.blocks.iter().enumerate().map(describe).collect()
    }
}

impl Output for ParsedPage {
    fn to_json(&self) -> Value {
        let tables = self.blocks.iter().filter_map(|(_, content)| match content {
            Content::Table(table) => Some(table),
            _ => None,
        });
        let mut result = self.analysis.to_json(tables);
        result["width"] = self.analysis.text.size.width.into();
        result["height"] = self.analysis.text.size.height.into();
        result["parsing_res_list"] = self.blocks_json().into();
        let settings = &mut result["model_settings"];
        for unused in
            ["seal_recognition", "formula_recognition", "chart_recognition", "region_detection"]
        {
            settings[format!("use_{unused}")] = false.into();
        }
        settings["use_table_recognition"] = self.has_tables.into();
        settings["format_block_content"] = self.presentation.formats_blocks.into();
        settings["markdown_ignore_labels"] =
            self.presentation.ignored.iter().map(|it| it.name()).collect();
        result
    }

    /// Every block's text, with an empty line between two.
    fn to_lines(&self) -> Vec<String> {
        let (mut text, mut before) = (String::new(), None::<&Block>);
        for (block, content) in self.blocks.iter().filter(|(block, _)| !block.text.is_empty()) {
            match (before.replace(block), content) {
                (Some(before), _) if block.continues(before) => {
                    continue_paragraph(&mut text, &block.text)
                }
                (_, Content::Table(placed)) => text.extend(["\n\n", &placed.table.to_text()]),
                _ => text.extend(["\n\n", &block.text]),
            }
        }
        text.trim_start_matches('\n').lines().map(String::from).collect()
    }

    fn to_markdown(&self, folder: Option<&str>) -> Option<Markdown<'_>> {
        let shown = self.blocks.iter().filter(|(block, _)| self.presentation.shows(block.label));
        Some(self.markdown(shown, folder))
    }

    fn recognized_lines(&self) -> Vec<sampan_pdf::Line> {
        self.analysis.text.recognized_lines()
    }

    fn draw(&self, image: &mut Image) {
        self.analysis
            .draw(image, self.blocks.iter().map(|(block, _)| (block.bounds, block.label as usize)));
    }
}
