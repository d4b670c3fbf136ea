# distlesion train oct --data DATA --out RUN oct.axial_pitch=0.5 oct.lateral_pitch=0.5
# The paper's skin OCT method, with its sizes. It needs a GPU, and has not been validated on real skin OCT.
method: oct
split: {validation: 0.15, test: 0.25}
oct:
  normal: normal
  structures:
    nuclei: cells
    air: layer
    stratum_corneum: layer
    living_epidermis: layer
    epidermis: layer
    dermis: layer
    melanin: region
  unions: {epidermis: [stratum_corneum, living_epidermis]}
  features:
    nucleus_area: nuclei.mean_area
    nucleus_area_sd: nuclei.area_sd
    nucleus_aspect: nuclei.aspect
    melanin_area: melanin.area
    sc_thickness: stratum_corneum.thickness
    sc_undulation: stratum_corneum.top_undulation
    epidermis_thickness: living_epidermis.thickness
    epidermis_undulation: living_epidermis.bottom_undulation
  unet: {width: 32, depth: 5, crop_height: 384, crop_width: 512, half_size: [nuclei]}
train: {epochs: 50, min_epoch_size: 512, batch_size: 8, lr: 0.001, schedule: step, step_epochs: 20}
