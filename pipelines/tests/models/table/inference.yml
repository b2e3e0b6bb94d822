PreProcess:
  transform_ops:
  - DecodeImage: {channel_first: false, img_mode: BGR}
  - TableLabelEncode: {merge_no_span_structure: true}
  - TableBoxEncode: {in_box_format: xyxyxyxy}
  - ResizeTableImage: {max_len: 64}
  - NormalizeImage: {mean: 0.5, std: 0.5, order: hwc, scale: 1./255.}
  - PaddingTableImage: {size: [64, 64]}
  - ToCHWImage: null
PostProcess:
  name: TableLabelDecode
  merge_no_span_structure: true
  character_dict: [<tr>, <td>, </tr>]
