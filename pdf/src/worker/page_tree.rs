//! The list of pages. hayro passes over broken and repeated kids in silence, so the tree is
//! walked again here.

use std::collections::{HashMap, HashSet};

use hayro::hayro_syntax::Pdf;
use hayro::hayro_syntax::object::dict::keys::{COUNT, KIDS, PAGES};
use hayro::hayro_syntax::object::{Array, Dict, MaybeRef};
use hayro::hayro_syntax::page::Page;

use crate::MAX_PAGES;
use crate::protocol::Refusal;

/// Every page that the tree names, in order, or an error if one of them is lost.
pub fn pages(pdf: &Pdf) -> Result<Vec<&Page<'_>>, Refusal> {
    let xref = pdf.xref();
    let no_tree =
        || Refusal::invalid("its list of pages is missing, so it is cut short or damaged");
    let too_many = || Refusal::TooLarge(format!("it has more than the limit of {MAX_PAGES} pages"));
    let catalog = xref.get::<Dict>(xref.root_id()).ok_or_else(no_tree)?;
    let root = catalog.get::<Dict>(PAGES).ok_or_else(no_tree)?;
    let stated = root.get::<usize>(COUNT);
    if stated.is_some_and(|count| count > MAX_PAGES) {
        return Err(too_many());
    }

    // A dictionary is known by where its bytes are, since one that is not indirect has no number.
    let identity = |dict: &Dict| dict.data().as_ptr();
    let parsed: HashMap<_, _> =
        pdf.pages().iter().map(|page| (identity(page.raw()), page)).collect();
    let mut pages = Vec::new();
    let mut broken = 0;
    let mut path = Vec::new();
    let mut ancestors = HashSet::new();
    let mut visit = Some(root);
    loop {
        if let Some(node) = visit.take() {
            if let Some(kids) = node.get::<Array>(KIDS) {
                if !ancestors.insert(identity(&node)) {
                    return Err(Refusal::invalid("its list of pages has a loop"));
                }
                path.push((identity(&node), kids.raw_iter()));
            } else if let Some(&page) = parsed.get(&identity(&node)) {
                pages.push(page);
            } else {
                broken += 1;
            }
        }
        if pages.len() > MAX_PAGES {
            return Err(too_many());
        }
        let Some((node, kids)) = path.last_mut() else { break };
        visit = match kids.next() {
            Some(MaybeRef::Ref(kid)) => xref.get(kid.into()),
            Some(MaybeRef::NotRef(kid)) => kid.into_dict(),
            None => {
                ancestors.remove(node);
                path.pop();
                continue;
            }
        };
        broken += usize::from(visit.is_none());
    }

    let (found, expected) = (pages.len(), stated.unwrap_or(pages.len() + broken));
    if found < expected {
        return Err(Refusal::invalid(format!(
            "only {found} of its {expected} pages can be found, so it is cut short or damaged"
        )));
    }
    if found == 0 {
        return Err(Refusal::invalid("it has no pages"));
    }
    Ok(pages)
}
